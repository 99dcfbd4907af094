# OLLAMA_CONTEXT_LENGTH=16384 ollama serve
# ollama pull qwen3:8b
# reins apply -f examples/models/ollama.yaml && reins models test ollama
kind: Model
name: ollama
api: openai-chat
base_url: http://127.0.0.1:11434/v1
model: qwen3:8b
context_window: 16384 # no more than the server's, as Ollama silently cuts a longer prompt
max_output_tokens: 4096
output_limit_field: max_tokens
stall_timeout: 4m # the first call loads the model
