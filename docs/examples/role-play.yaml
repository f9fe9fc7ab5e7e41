# For a chat app with one-line turns: a short history, and the best of 8 short replies.
model_repo: HuggingFaceTB/SmolLM2-135M-Instruct
generation_params: {best_of: 8, max_input_tokens: 1024, max_output_tokens: 64}
