# Put your own resource in place of `my-resource`, here and in base_url.
# printenv AZURE_OPENAI_API_KEY | reins secrets set azure --host my-resource.openai.azure.com
# reins apply -f examples/models/azure.yaml && reins models test azure
kind: Model
name: azure
api: openai-responses # or openai-chat, at the same URL
base_url: https://my-resource.openai.azure.com/openai/v1
model: my-deployment # the deployment's name, not the model's
secret: azure
key_header: api-key
max_output_tokens: 16000
