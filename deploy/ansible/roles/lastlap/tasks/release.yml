- name: Copy the timer and its unit
  ansible.builtin.copy:
    src: "{{ lastlap_deploy }}/../slurm/lastlap-release.{{ item }}"
    dest: /etc/systemd/system/
    mode: "0644"
  loop: [service, timer]
  when: lastlap_packages | length == 0

- name: Give it the hook's account
  ansible.builtin.copy:
    src: "{{ lastlap_deploy }}/drop-ins/{{ lastlap_drop_ins.hook }}"
    dest: /etc/systemd/system/lastlap-release.service.d/
    mode: "0644"
    directory_mode: "0755"
  when: "'hook' in lastlap_drop_ins"

- name: Start the timer
  ansible.builtin.systemd:
    name: lastlap-release.timer
    enabled: true
    state: started
    daemon_reload: true
  when: lastlap_start | bool
