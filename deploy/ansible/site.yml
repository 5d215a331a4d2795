# ansible-playbook -i inventory.ini site.yml -e lastlap_wheel=/path/to/lastlap.whl
- name: Install lastlap
  hosts: lastlap_controller:lastlap_hook:lastlap_node:lastlap_admin
  become: true
  roles: [lastlap]
