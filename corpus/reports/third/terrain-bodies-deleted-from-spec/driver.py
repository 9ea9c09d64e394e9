import mujoco
import numpy as np

EPISODES, ROCKS, HORIZON = 400, 30, 50
ROBOT = """
<mujoco>
  <worldbody>
    <geom type="plane" size="5 5 0.1"/>
    <body name="ball" pos="0 0 0.5"><freejoint/><geom size="0.1"/></body>
  </worldbody>
</mujoco>
"""


class RoughGround:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.spec = mujoco.MjSpec.from_string(ROBOT)
        self.terrain = None

    def reset(self):
        if self.terrain is not None:
            self.spec.delete(self.terrain)
        self.terrain = self.spec.worldbody.add_body(name="terrain")
        for x, y in self.rng.uniform(-2, 2, (ROCKS, 2)):
            self.terrain.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=[x, y, 0], size=[0.1, 0.1, 0.05])
        self.model = self.spec.compile()
        self.data = mujoco.MjData(self.model)

    def step(self, push):
        self.data.qfrc_applied[:2] = push
        mujoco.mj_step(self.model, self.data)
        return self.data.qvel[0]


def rollout(env, rng):
    env.reset()
    return sum(env.step(rng.normal(size=2)) for _ in range(HORIZON))


def main():
    env, rng = RoughGround(seed=0), np.random.default_rng(1)
    total = 0.0
    for _ in range(EPISODES):
        total += rollout(env, rng)
    print(f"mean return {total / EPISODES:.4f}")


if __name__ == "__main__":
    main()
