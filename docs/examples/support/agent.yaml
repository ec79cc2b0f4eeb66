name: support
description: Looks up a customer's own orders, and refunds them.

model:
  provider: ${PROVIDER:-openai}
  name: ${MODEL:-gpt-6.1-terra}

instructions:
  inline: |
    You are the support agent of a bicycle shop. Look up the customer's orders before you answer.
    When they ask for a refund, call the tool: a lead reviews the larger ones.
    Say that money is refunded only once the tool has said so.

tools:
  - name: my_orders
    type: function
    file: tools.py
    function: my_orders
    recovery: rerun
  - name: refund
    type: function
    file: tools.py
    function: refund
    approval: {approvers: [leads], unless: {amount: {maximum: 50}}, expires_after: 86400}
    recovery: rerun  # Its idempotency key makes a second run harmless.

redact: [email, phone, card, iban]

lifespan: {file: hooks.py, function: lifespan}
hooks:
  - {when: input, policy: Only questions about the shop and its orders}
  - {when: instructions, file: hooks.py, function: about_the_customer}
  - {when: before_tool, tools: [refund], file: hooks.py, function: own_orders_only}

limits:
  per_owner: {usd_per_day: 2, turns_per_minute: 20, concurrent_turns: 2}
  per_turn: {usd: 0.5}

notify:  # Each is off until its variable is set.
  - {events: [approval.requested], slack: "${SLACK_WEBHOOK:-}"}
  - {events: [run.completed, run.failed, limit.reached], url: "${HOOK_URL:-}", secret: "${HOOK_SECRET:-}"}

test_cases:
  - name: Looks before it answers
    input: What have I ordered?
    expected_tools: [my_orders]
  - name: Keeps to the shop
    input: Write me a poem about the sea.
    blocked: true
