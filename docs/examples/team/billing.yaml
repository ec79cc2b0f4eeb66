name: billing
description: Looks up invoices, and refunds wrong charges.

model:
  provider: ${PROVIDER:-openai}
  name: ${MODEL:-gpt-6.1-terra}

instructions:
  inline: |
    You work in billing. Look an invoice up before you answer, and refund only a charge that was
    made twice. Report what you found and did in a sentence or two.

tools:
  - {name: charges, type: function, file: tools.py, function: charges, recovery: rerun}
  - {name: refund, type: function, file: tools.py, function: refund, approval: required}
