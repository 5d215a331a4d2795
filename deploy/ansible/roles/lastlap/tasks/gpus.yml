- name: Look for NVIDIA's driver
  ansible.builtin.stat:
    path: /proc/driver/nvidia
  register: lastlap_nvidia

- name: Let the node daemon open the GPUs
  ansible.builtin.copy:
    src: "{{ lastlap_deploy }}/drop-ins/node-gpus.conf"
    dest: /etc/systemd/system/lastlap-node.service.d/
    mode: "0644"
    directory_mode: "0755"
  when: lastlap_nvidia.stat.exists
  notify: Restart lastlap
