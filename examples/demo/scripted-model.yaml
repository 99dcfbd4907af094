# Stands in for a model. The first rule that matches gives the replies of a turn, in order.
kind: Model
name: main
api: scripted
script:
  - input: (?i)invit|email|邀请|邮件
    replies:
      - &look_up
        calls:
          - name: query_calendar
            arguments: {person: Zhang San, start: "{{monday+7}}", end: "{{monday+11}}"}
      - calls:
          - name: send_email
            arguments:
              to: "{{result.email}}"
              subject: Meeting next week
              body: Shall we meet on {{result.free_afternoons.0}}?
      - text: "The mail server says: {{result}}"

  # Recalled memories are in the note that Reins adds to the user's message.
  - input: (?i)zhang san
    note: prefers afternoons
    replies:
      - *look_up
      - text: >-
          Yes. Zhang San prefers afternoons, and is free on {{result.free_afternoons.0}} and on
          {{result.free_afternoons.1}}.
  - input: (?i)zhang san
    replies:
      - *look_up
      - text: Yes. Zhang San's first free slot is {{result.free_mornings.0}}.

  - input: 张三
    note: 下午
    replies:
      - *look_up
      - text: 有空。张三喜欢下午开会，他在 {{result.free_afternoons.0}} 和 {{result.free_afternoons.1}} 都有空。
  - input: 张三
    replies:
      - *look_up
      - text: 有空。张三最早的空档是 {{result.free_mornings.0}}。

  - replies:
      - text: I am a script, and I know only about Zhang San's calendar. Try a real model.
