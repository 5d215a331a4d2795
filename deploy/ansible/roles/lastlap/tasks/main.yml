- name: Require the wheels
  ansible.builtin.assert:
    that: lastlap_wheel_files | map('basename') | select('match', 'lastlap-') | list | length == 1
    fail_msg: "{{ lastlap_wheels }} must hold one release: `pip wheel --wheel-dir wheels .` builds it."
    quiet: true

- name: Install the software
  ansible.builtin.import_tasks: software.yml

- name: Make and hand out the keys
  ansible.builtin.import_tasks: keys.yml

- name: Write the configuration
  ansible.builtin.template:
    src: lastlap.toml.j2
    dest: /etc/lastlap/lastlap.toml
    mode: "0644"
  notify: Restart lastlap

- name: Set up the services
  ansible.builtin.import_tasks: services.yml
