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
  notify: Restart lastlap

- name: Set up the services
  ansible.builtin.import_tasks: services.yml
