- name: Restart lastlap
  ansible.builtin.systemd:
    name: lastlap-{{ item }}
    state: restarted
    daemon_reload: true
  loop: "{{ lastlap_services }}"
  when: lastlap_start | bool
