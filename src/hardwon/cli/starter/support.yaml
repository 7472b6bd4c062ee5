name: support
steps:
  - name: facts
    role: Research
    system: You find out the facts about a customer's order.
    tools: [order_status, calculator]
  - name: reply
    role: Customer Care
    prompt: |
      Write a short, friendly reply to this message:
      {{ request }}

      The facts: {{ steps.facts.output }}
