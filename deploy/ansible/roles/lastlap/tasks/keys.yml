- name: Make the keys on the controller's host
  ansible.builtin.command:
    cmd: >-
      {{ lastlap_command }} init /etc/lastlap
      --scheduler {{ lastlap_scheduler | quote }} --state /var/lib/lastlap
      --listen {{ lastlap_listen | quote }} --mode {{ lastlap_mode | quote }}
    creates: /etc/lastlap/keys/controller.secret
  register: lastlap_init
  when: inventory_hostname == lastlap_controller_host

- name: Make the login key, which the first release did not
  ansible.builtin.command:
    cmd: "{{ lastlap_command }} keys add login any -o /etc/lastlap/keys"
    creates: /etc/lastlap/keys/login.secret
  when: inventory_hostname == lastlap_controller_host and groups['lastlap_login'] | default([]) | length > 0

- name: Give every other host the keys of its parts
  when: inventory_hostname != lastlap_controller_host
  no_log: true
  block:
    - name: Make the keys' folder
      ansible.builtin.file:
        path: /etc/lastlap/keys
        state: directory
        mode: "0755"

    - name: Read the keys
      ansible.builtin.slurp:
        src: /etc/lastlap/keys/{{ item }}
      loop: "{{ ['controller.public'] + lastlap_parts | map('regex_replace', '$', '.secret') | list }}"
      delegate_to: "{{ lastlap_controller_host }}"
      register: lastlap_keys

    - name: Write the keys
      ansible.builtin.copy:
        content: "{{ item.content | b64decode }}"
        dest: /etc/lastlap/keys/{{ item.item }}
        mode: "{{ '0640' if item.item.endswith('.secret') else '0644' }}"
      loop: "{{ lastlap_keys.results }}"
      notify: Restart lastlap
