openapi: 3.1.0
info: {title: Shop, version: "1"}
servers: [{url: "http://127.0.0.1:7481"}]
security: [{key: []}]

paths:
  /orders:
    get:
      operationId: listOrders
      summary: Lists a customer's orders, with each one's item, price and status
      parameters:
        - {name: customer, in: query, required: true, description: The customer's id, schema: {type: string}}
      responses:
        "200": {description: The orders}

  /orders/{order}:
    get:
      operationId: getOrder
      summary: Gives an order's item, price and status, and how much of it has been refunded
      parameters: [$ref: "#/components/parameters/order"]
      responses:
        "200": {description: The order}
        "404": {description: There is no such order}

  /orders/{order}/refunds:
    post:
      operationId: refundOrder
      summary: Pays a part or all of an order's price back to the customer
      parameters: [$ref: "#/components/parameters/order"]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                amount: {type: number, exclusiveMinimum: 0, description: In euros}
                reason: {type: string, description: What was wrong}
              required: [amount, reason]
      responses:
        "201": {description: The order after the refund}
        "404": {description: There is no such order}
        "422": {description: The amount is more than is left to refund}

  /refunds:
    get:
      operationId: listRefunds
      summary: Lists the recent refunds of all customers, with their total in euros
      parameters:
        - {name: hours, in: query, required: true, description: How many hours to look back, schema: {type: integer}}
      responses:
        "200": {description: The refunds}

components:
  parameters:
    order: {name: order, in: path, required: true, description: The order's number, schema: {type: integer}}
  securitySchemes:
    key: {type: http, scheme: bearer}
