name: shop
description: Answers a shop's customers.
model:
  provider: openai
  name: gpt-6.1-terra
instructions:
  inline: You help the customers of a bicycle shop. Be brief.
