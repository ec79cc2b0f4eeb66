# The habits of specs that people write by hand.
openapi: 3.0.3
info: {title: Kennel, version: 1.0}
paths:
  x-internal: true
  /dogs/{id}:
    summary: One dog
    parameters:
      - $ref: '#/components/parameters/Id'
      - {name: on, in: query, schema: {type: string}}
    get:
      parameters:
        - name: on
          in: query
          required: true
          schema: {type: string, enum: [no, 007, 12:30, 2024-10-21], nullable: true}
        - {name: id, in: Query, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
        - {name: 'page[size]', in: query, schema: {type: array, maxItems: many, pattern: '\p{L}'}}
        - {name: Host, in: header, schema: {type: string}}
      responses:
        200: {description: The dog}
    put:
      operationId: Dogs / replace one
      requestBody:
        $ref: '#/components/requestBodies/Dog'
  /dogs:
    post:
      operationId: twice
      requestBody:
        $ref: '#/components/requestBodies/Dog'
    delete:
      operationId: twice
      parameters:
components:
  parameters:
    Id: {name: id, in: path, description: Its tag, schema: {type: string}}
  requestBodies:
    Dog:
      required: true
      content:
        application/xml: {}
        application/json; charset=utf-8:
          schema: {$ref: '#/components/schemas/Dog'}
  schemas:
    Animal: &animal
      type: object
      required: [id, name]
      properties:
        id: {type: string, readOnly: true}
        name: {type: string, example: Rex, xml: {name: n}}
    Dog:
      allOf:
        - <<: *animal
        - properties:
            nullable: {type: boolean, required: true}
            mother:
              nullable: true
              allOf: [$ref: '#/components/schemas/Dog']
