name: grocer
model:
  provider: ${PROVIDER:-openai}
  name: ${MODEL:-gpt-6.1-terra}
instructions:
  inline: You take orders for a grocer. Fill the basket, and place the order when you are asked to.
tools:
  - {name: add_item, type: function, file: tools.py, function: add_item}
  - {name: place_order, type: function, file: tools.py, function: place_order, approval: required}
