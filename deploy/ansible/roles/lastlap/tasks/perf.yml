- name: Read kernel.perf_event_paranoid
  ansible.builtin.command: cat /proc/sys/kernel/perf_event_paranoid
  register: lastlap_paranoid
  check_mode: false
  changed_when: false
  failed_when: false

- name: Decide whether the node daemon needs CAP_SYS_ADMIN
  ansible.builtin.set_fact:
    lastlap_grants_sys_admin: >-
      {{ (lastlap_paranoid.stdout | int > 2) if lastlap_node_sys_admin == 'auto'
         else lastlap_node_sys_admin | bool }}

- name: Grant CAP_SYS_ADMIN
  ansible.builtin.copy:
    src: "{{ lastlap_deploy }}/drop-ins/node-sys-admin.conf"
    dest: /etc/systemd/system/lastlap-node.service.d/
    mode: "0644"
    directory_mode: "0755"
  when: lastlap_grants_sys_admin | bool
  notify: Restart lastlap

- name: Withdraw CAP_SYS_ADMIN
  ansible.builtin.file:
    path: /etc/systemd/system/lastlap-node.service.d/node-sys-admin.conf
    state: absent
  when: not lastlap_grants_sys_admin | bool
  notify: Restart lastlap
