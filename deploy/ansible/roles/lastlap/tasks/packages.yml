- name: Choose this host's packages
  ansible.builtin.set_fact:
    lastlap_package_files: >-
      {{ query('ansible.builtin.fileglob', lastlap_packages ~ '/lastlap-node' ~ ending)
         + (query('ansible.builtin.fileglob', lastlap_packages ~ '/lastlap' ~ ending) if whole else []) }}
    lastlap_package_count: "{{ 2 if whole else 1 }}"
  vars:
    whole: "{{ lastlap_parts | difference(['node', 'login']) | length > 0 }}"
    debian: {x86_64: amd64, aarch64: arm64}
    ending: >-
      {{ '_*_' ~ debian[ansible_facts.architecture] ~ '.deb' if ansible_facts.pkg_mgr == 'apt'
         else '-[0-9]*.' ~ ansible_facts.architecture ~ '.rpm' }}

- name: Require the packages
  ansible.builtin.assert:
    that: lastlap_package_files | length == lastlap_package_count | int
    fail_msg: >-
      {{ lastlap_packages }} must hold one release for {{ ansible_facts.pkg_mgr }} on
      {{ ansible_facts.architecture }}: `make packages` builds it.
    quiet: true

- name: Copy the packages
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: /var/cache/lastlap/
    mode: "0644"
    directory_mode: "0755"
  loop: "{{ lastlap_package_files }}"

# Both in one call, since each version of lastlap needs the same of lastlap-node.
- name: Install the packages, which restart their own services
  ansible.builtin.command:
    cmd: >-
      {{ 'apt-get' if ansible_facts.pkg_mgr == 'apt' else 'dnf' }} install -y
      {{ lastlap_package_files | map('basename') | map('regex_replace', '^', './') | join(' ') }}
    chdir: /var/cache/lastlap
  environment: {LC_ALL: C}
  register: lastlap_installed
  changed_when: lastlap_installed.stdout is search('Setting up lastlap|Running transaction')
