# yaml-language-server: $schema=recipe.schema.json
# Supervised fine-tuning: conversations that you have, and answers that a model writes from your documents.
# Try it:  dj-assets run recipe.yaml
output: ${OUT:-out}

models:
  # The first run downloads this model, 0.7 GB. It runs on a CPU, but is too small to write or grade well.
  teacher: {local: HuggingFaceTB/SmolLM2-360M-Instruct}
  # teacher: {url: "http://localhost:8000/v1", model: Qwen2.5-72B-Instruct, concurrency: 64, budget: {tokens: 50000000}}

filters:
  mask_personal_data: [mask_emails, mask_phones, mask_ips]
  # Drops a row that shares a run of 13 words with anything that you will evaluate on.
  drop_eval_questions: [decontaminate: {against: data/eval}]

datasets:
  chats:
    # OpenAI's, ShareGPT's and Alpaca's layouts are read without settings. Remove `id` if your rows have none.
    source: {path: data/chats, id: id}
    steps:
      - filter: [role_order, empty_answers, drop_eval_questions, mask_personal_data]
      - dedup: near  # Write `exact` if many conversations ask different things about one long context.
    splits: {val: 15%, train: rest}
    # Name the model that you will train. Each sample gets its tokens, and a mask for the assistant's turns.
    vocabulary: {tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct, chat_template: true}

  answers:
    source: {path: data/documents, id: id}
    steps:
      # This comes first, so that the teacher is sent only masked text.
      - filter: [length: {min_chars: 100}, drop_eval_questions, mask_personal_data]
      - map: {chunk: {max_chars: 300}}  # This suits the sample data. For real documents, try 3000.
        name: passages
      - map: {template: {passage: "{text}"}}  # Keeps the passage for the grader, once the row is a conversation.
        name: keep_passage
      - generate:
          model: teacher
          prompt: "{passage}\n\nWrite one short question that this text answers. Write only the question."
          into: question
          max_tokens: 128
        name: ask
      - generate:
          model: teacher
          system: "Facts: {passage}\n\nAnswer from these facts, in one short sentence."  # Not kept in the conversation.
          prompt: "{question}"
          into: messages
          samples: 2
          max_tokens: 256  # An answer that is cut off is set aside.
        name: answer
      - generate:
          model: teacher
          prompt: |-
            Facts: {passage}
            Question: {query}
            Answer: {response}

            Grade the answer from 1 (wrong) to 5 (right).
          into: grade
          schema: {type: integer, minimum: 1, maximum: 5}
          max_tokens: 32
        name: grade
      - select: {by: grade, top: 1, per: _parent}  # The better answer to each question.
        name: best
      # The teacher may itself write an address, or a question that it knows from an evaluation set.
      - filter:
          - drop_eval_questions
          - mask_personal_data
          # - field: {name: grade, min_value: 4}  # Add this once the teacher is large enough to trust.
        name: recheck
    vocabulary: {from: chats, chat_template: true}

blends:
  sft:
    train:
      weigh_by: tokens  # The weights are shares of the tokens, however long each dataset's conversations are.
      blend:
        - {dataset: chats, weight: 3}
        - {dataset: answers, weight: 1}
    val: chats
