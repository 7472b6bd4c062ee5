description: Starts one run for each open ticket.
steps:
  - name: tickets
    tool: open_tickets

  # Detached, so a ticket that waits for approval holds up neither this night nor the next.
  # Its id keeps a later night from starting it again.
  - name: handle
    for_each: steps.tickets.output
    chain: ticket
    detach: true
    id: "ticket-{{ item.id }}"
    scope: "{{ item.customer }}"
    prompt: "{{ item.text }}"
    inputs: {ticket: "{{ item.id }}"}
