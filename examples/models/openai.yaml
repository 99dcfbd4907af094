# printenv OPENAI_API_KEY | reins secrets set openai --host api.openai.com
# reins apply -f examples/models/openai.yaml && reins models test openai
kind: Model
name: openai
api: openai-responses # current models use tools with reasoning only through this API
base_url: https://api.openai.com/v1
model: gpt-6.2-sol
secret: openai
reasoning_effort: low
max_output_tokens: 16000 # reasoning included
