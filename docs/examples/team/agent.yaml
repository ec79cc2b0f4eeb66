# holodeck chat docs/examples/team
# Try "I was charged twice for invoice 7", and then "What would ten seats cost?"
name: triage
description: Greets customers, and finds who can help them.

model:
  provider: ${PROVIDER:-openai}
  name: ${MODEL:-gpt-6.1-terra}

instructions:
  inline: |
    You are the front desk of a software company. Pass questions about invoices to billing, with
    every detail that the customer gave, and tell the customer what came of it.
    Hand those who want to buy over to sales.

tools:
  - {name: billing, type: agent, file: billing.yaml, remember: true}
  - {name: sales, type: agent, file: sales.yaml, handoff: true}

test_cases:
  - name: Asks billing about an invoice
    input: What was I charged on invoice 7?
    expected_tools: [billing]
