- name: Require the wheels
  ansible.builtin.assert:
    that: lastlap_wheel_files | map('basename') | select('match', 'lastlap-') | list | length == 1
    fail_msg: "{{ lastlap_wheels }} must hold one release: `pip wheel --wheel-dir wheels .` builds it."
    quiet: true

- name: Make the virtual environment
  ansible.builtin.shell: umask 022 && {{ lastlap_python | quote }} -m venv /opt/lastlap
  args:
    creates: /opt/lastlap/bin/pip

- name: Copy the wheels
  ansible.builtin.copy:
    src: "{{ lastlap_wheels }}/"
    dest: /opt/lastlap/wheels/
    mode: "0644"
  register: lastlap_copied

- name: Install the wheels
  ansible.builtin.shell:
    cmd: >-
      umask 022 && /opt/lastlap/bin/pip install --no-index
      {{ '--force-reinstall' if lastlap_copied is changed else '' }}
      {{ lastlap_wheel_files | map('basename') | map('quote') | join(' ') }}
    chdir: /opt/lastlap/wheels
  register: lastlap_installed
  changed_when: "'Successfully installed' in lastlap_installed.stdout"
  notify: Restart lastlap

- name: Put the command on PATH
  ansible.builtin.file:
    src: /opt/lastlap/bin/lastlap
    dest: /usr/local/bin/lastlap
    state: link

- name: Write the manuals
  ansible.builtin.shell: umask 022 && /opt/lastlap/bin/lastlap manuals /usr/local/share
  when: lastlap_installed is changed
  changed_when: true
