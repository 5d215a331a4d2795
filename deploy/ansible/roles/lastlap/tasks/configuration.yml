- name: Name the controller as the inventory does
  ansible.builtin.lineinfile:
    path: /etc/lastlap/lastlap.toml
    regexp: ^address =
    insertafter: ^listen =
    line: address = "{{ lastlap_address }}"
  when: lastlap_init is changed

- name: Read the configuration on the controller's host
  ansible.builtin.slurp:
    src: /etc/lastlap/lastlap.toml
  delegate_to: "{{ lastlap_controller_host }}"
  register: lastlap_toml
  no_log: true

- name: Copy the configuration
  ansible.builtin.copy:
    content: "{{ lastlap_toml.content | b64decode }}"
    dest: /etc/lastlap/lastlap.toml
    mode: "0644"
  notify: Restart lastlap
