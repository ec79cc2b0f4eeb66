name: extract
description: Reads an invoice.

model:
  provider: ${PROVIDER:-openai}
  name: ${MODEL:-gpt-6.1-terra}

instructions:
  inline: Give the supplier's name and the total in dollars, as the invoice states them.

response_format:
  type: object
  properties:
    supplier: {type: string}
    total: {type: number}
  required: [supplier, total]
  additionalProperties: false
