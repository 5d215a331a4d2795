# docs/install.md says how to run this.
- name: Install lastlap
  hosts: lastlap_controller:lastlap_hook:lastlap_node:lastlap_login:lastlap_admin
  roles: [lastlap]
