# printenv DEEPSEEK_API_KEY | reins secrets set deepseek --host api.deepseek.com
# reins apply -f examples/models/deepseek.yaml && reins models test deepseek
kind: Model
name: deepseek
api: openai-chat
base_url: https://api.deepseek.com
model: deepseek-v4-flash
secret: deepseek
max_output_tokens: 16000
output_limit_field: max_tokens
# It thinks by default. For quicker answers:
# body: {thinking: {type: disabled}}
