name: refunds
description: Refunds orders, once a person has agreed
model: {provider: openai, name: gpt-6.1-terra}
instructions:
  inline: You handle refunds for a small shop. Use the refund tool, and keep your answers short.
tools:
  - {name: refund, type: function, file: tools.py, function: refund, approval: required}
