version: v2
modules:
  - path: .
lint:
  use: [STANDARD, COMMENTS]
breaking:
  use: [FILE]
