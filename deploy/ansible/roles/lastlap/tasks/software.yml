- name: Make the virtual environment
  ansible.builtin.shell: umask 022 && {{ lastlap_python | quote }} -m venv /opt/lastlap
  args:
    creates: /opt/lastlap/bin/pip

- name: Copy the wheel
  ansible.builtin.copy:
    src: "{{ lastlap_wheel }}"
    dest: /opt/lastlap/
    mode: "0644"
  register: lastlap_copied

- name: Install the wheel
  ansible.builtin.pip:
    name: /opt/lastlap/{{ lastlap_wheel | basename }}
    executable: /opt/lastlap/bin/pip
    umask: "0022"
  changed_when: lastlap_copied is changed
  notify: Restart lastlap

- name: Put the command on PATH
  ansible.builtin.file:
    src: /opt/lastlap/bin/lastlap
    dest: /usr/local/bin/lastlap
    state: link

- name: Write the manuals
  ansible.builtin.shell: umask 022 && /opt/lastlap/bin/lastlap manuals /usr/local/share
  when: lastlap_copied is changed
  changed_when: true
