- name: Require one source for the configuration
  ansible.builtin.assert:
    that: lastlap_configuration == 'template' or (lastlap_configuration == 'init' and not lastlap_settings)
    fail_msg: lastlap_configuration must be template or init, and only template takes lastlap_settings.
    quiet: true

- name: Install the packages
  ansible.builtin.include_tasks: packages.yml
  when: lastlap_packages | length > 0

- name: Install the wheels
  ansible.builtin.include_tasks: software.yml
  when: lastlap_packages | length == 0

- name: Make and hand out the keys
  ansible.builtin.import_tasks: keys.yml

- name: Write the configuration
  ansible.builtin.template:
    src: lastlap.toml.j2
    dest: /etc/lastlap/lastlap.toml
    mode: "0644"
  when: lastlap_configuration == 'template'
  notify: Restart lastlap

- name: Hand out the configuration that init wrote
  ansible.builtin.import_tasks: configuration.yml
  when: lastlap_configuration == 'init'

- name: Set up the services
  ansible.builtin.import_tasks: services.yml
