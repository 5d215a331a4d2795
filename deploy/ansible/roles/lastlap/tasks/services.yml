- name: Make systemd's folders
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: >-
    {{ ['/etc/sysusers.d', '/etc/tmpfiles.d']
       + lastlap_services | select('in', lastlap_drop_ins)
       | map('regex_replace', '^(.+)$', '/etc/systemd/system/lastlap-\1.service.d') | list }}

- name: Describe the accounts and the keys' owners
  ansible.builtin.copy:
    src: "{{ lastlap_deploy }}/{{ item }}.conf"
    dest: /etc/{{ item }}.d/lastlap.conf
    mode: "0644"
  loop: [sysusers, tmpfiles]
  when: lastlap_packages | length == 0

- name: Make the accounts
  ansible.builtin.command: systemd-sysusers lastlap.conf
  register: lastlap_accounts
  changed_when: "'Creating' in lastlap_accounts.stderr"

- name: Give each key to its account
  ansible.builtin.command: systemd-tmpfiles --create lastlap.conf
  changed_when: false

- name: Copy the units
  ansible.builtin.copy:
    src: "{{ lastlap_deploy }}/lastlap-{{ item }}.service"
    dest: /etc/systemd/system/
    mode: "0644"
  loop: "{{ lastlap_services }}"
  when: lastlap_packages | length == 0
  notify: Restart lastlap

- name: Copy the drop-ins
  ansible.builtin.copy:
    src: "{{ lastlap_deploy }}/drop-ins/{{ lastlap_drop_ins[item] }}"
    dest: /etc/systemd/system/lastlap-{{ item }}.service.d/
    mode: "0644"
  loop: "{{ lastlap_services | select('in', lastlap_drop_ins) | list }}"
  notify: Restart lastlap

- name: Let the node daemon use perf
  ansible.builtin.import_tasks: perf.yml
  when: "'node' in lastlap_services"

- name: Let the node daemon read the GPUs
  ansible.builtin.import_tasks: gpus.yml
  when: "'node' in lastlap_services"

- name: Undo expired changes even when the hook is dead
  ansible.builtin.import_tasks: release.yml
  when: lastlap_scheduler == 'slurm' and 'hook' in lastlap_services

- name: Start the services
  ansible.builtin.systemd:
    name: lastlap-{{ item }}
    enabled: true
    state: started
    daemon_reload: true
  loop: "{{ lastlap_services }}"
  when: lastlap_start | bool
