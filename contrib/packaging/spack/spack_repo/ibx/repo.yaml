repo:
  namespace: ibx
  api: v2.0
