"""A loop whose steps and values a few lines of Python can follow."""

LOGS = """HloModule logs

is_early {
  s = (s32[], f32[3]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  three = s32[] constant(3)
  ROOT go_on = pred[] compare(i, three), direction=LT
}

take_logs {
  state = (s32[], f32[3]) parameter(0)
  n = s32[] get-tuple-element(state), index=0
  v = f32[3] get-tuple-element(state), index=1
  one = s32[] constant(1)
  next = s32[] add(n, one)
  logs = f32[3] log(v)
  ROOT new = (s32[], f32[3]) tuple(next, logs)
}

ENTRY main {
  x = f32[3] parameter(0)
  zero = s32[] constant(0)
  start = (s32[], f32[3]) tuple(zero, x)
  loop = (s32[], f32[3]) while(start), condition=is_early, body=take_logs
  ROOT y = f32[3] get-tuple-element(loop), index=1
}
"""
LOGS_INPUTS = [[2, 20, 200]]
"""The third logarithm of 2 is a NaN."""
