- name: Require a wheel
  ansible.builtin.assert:
    that: lastlap_wheel is match('.+\\.whl$')
    fail_msg: Set lastlap_wheel to the file that `pip wheel --no-deps .` builds.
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
