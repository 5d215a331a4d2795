# The folder that `make packages` fills, on the machine that runs Ansible. If it is set, hosts get
# the .deb or .rpm files for their architecture, and no wheels.
lastlap_packages: ""
# The folder that `pip wheel --wheel-dir wheels .` fills, on the machine that runs Ansible.
lastlap_wheels: "{{ role_path }}/../../../../wheels"
# Python 3.11 or later, in a place that every account can read.
lastlap_python: /usr/bin/python3
lastlap_scheduler: slurm
# Where the configuration comes from. With `template`, each run writes it from the variables below,
# and every other key keeps its default. With `init`, `lastlap init` writes it once on the
# controller's host, with the settings for a new site. From then on you edit that file, not the
# variables, and restart that host's services. Each run copies the file to the other hosts.
lastlap_configuration: template
lastlap_mode: observe
lastlap_controller_host: "{{ groups['lastlap_controller'] | first }}"
lastlap_listen: "*:7811"
lastlap_address: "{{ lastlap_controller_host }}:7811"
# TOML to add to the configuration. It follows `mode`, so it begins inside [extend].
lastlap_settings: ""
# Files of deploy/systemd/drop-ins, by service, such as {hook: hook-as-slurm.conf}.
lastlap_drop_ins: {}
# Whether nodes get the drop-in node-sys-admin.conf: true, false, or auto for those whose
# kernel.perf_event_paranoid is above 2. See docs/security.md.
lastlap_node_sys_admin: auto
# False sets everything up and starts nothing, as for an image.
lastlap_start: true

lastlap_deploy: "{{ role_path }}/../../../systemd"
lastlap_wheel_files: "{{ query('ansible.builtin.fileglob', lastlap_wheels ~ '/*.whl') }}"
lastlap_command: "{{ '/usr/bin' if lastlap_packages else '/opt/lastlap/bin' }}/lastlap"
lastlap_parts: "{{ ['controller', 'hook', 'node', 'login', 'admin'] | select('in', group_names | select('match', 'lastlap_') | map('replace', 'lastlap_', '') | list) | list }}"
lastlap_services: "{{ lastlap_parts | reject('eq', 'admin') | list }}"
