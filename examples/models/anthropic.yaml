# printenv ANTHROPIC_API_KEY | reins secrets set anthropic --host api.anthropic.com
# reins apply -f examples/models/anthropic.yaml && reins models test anthropic
kind: Model
name: anthropic
api: anthropic
base_url: https://api.anthropic.com/v1
model: claude-sonnet-5-6
secret: anthropic
reasoning_effort: medium
context_window: 200000
max_output_tokens: 16000 # thinking included
