import numpy as np
from wasmtime import Engine, Instance, Module, Store

REWARD = """
(module
  (memory (export "memory") 4)
  (func (export "score") (param $end i32) (result f32) (local $at i32) (local $sum f32)
    (loop $next
      (local.set $sum (f32.add (local.get $sum) (f32.abs (f32.load (local.get $at)))))
      (local.set $at (i32.add (local.get $at) (i32.const 4)))
      (br_if $next (i32.lt_u (local.get $at) (local.get $end))))
    (f32.neg (local.get $sum))))
"""
EPISODES = 400


class RewardSandbox:
    def __init__(self, source):
        self.engine = Engine()
        self.module = Module(self.engine, source)
        self.store = Store(self.engine)

    def score(self, trajectory):
        store = self.store
        exports = Instance(store, self.module, []).exports(store)
        exports["memory"].write(store, bytearray(trajectory), 0)
        return exports["score"](store, trajectory.nbytes)


def main():
    rng = np.random.default_rng(0)
    sandbox = RewardSandbox(REWARD)
    total = 0.0
    for _ in range(EPISODES):
        trajectory = rng.normal(size=(1000, 32)).astype(np.float32)
        total += sandbox.score(trajectory)
    print(f"mean reward {total / EPISODES:.1f}")


if __name__ == "__main__":
    main()
