# ansible-playbook -i inventory rolling-deploy.yaml -e artifact=build/orders.jar
#
# All hosts of a batch run `bowout restart` at once. The guard lets through only as
# many as min_online allows, and the others queue. A version that never becomes
# ready fails its host and ends the play, with the rest still serving.
- name: Deploy a new version without losing a request
  hosts: orders
  become: true
  gather_facts: false
  serial: [1, "50%"]
  any_errors_fatal: true
  vars:
    provider: orders
    destination: /opt/orders/orders.jar
    restart_command: [systemctl, restart, orders]
    agent_socket: /run/bowout/agent.sock
  tasks:
    - name: Copy the new version
      ansible.builtin.copy:
        src: "{{ artifact }}"
        dest: "{{ destination }}"
        mode: "0644"

    - name: Drain, restart, and wait until ready
      ansible.builtin.command:
        argv: "{{ ['bowout', 'restart', provider, '--json', '--timeout', '10m', '--reason', 'deploy', '--'] + restart_command }}"
      environment:
        BOWOUT_SOCKET: "{{ agent_socket }}"
      changed_when: true
