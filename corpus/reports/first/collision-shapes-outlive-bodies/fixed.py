import numpy as np
import pybullet as p

OBSTACLES, EPISODES, HORIZON = 40, 400, 20


class Arena:
    def __init__(self):
        p.connect(p.DIRECT)
        self.rng = np.random.default_rng(0)
        self.obstacles = []
        self.build()

    def build(self):
        p.setGravity(0, 0, -9.8)
        p.createMultiBody(0, p.createCollisionShape(p.GEOM_PLANE))
        self.robot = p.createMultiBody(1, p.createCollisionShape(p.GEOM_SPHERE, radius=0.2))

    def add_pillar(self):
        radius, height = self.rng.uniform(0.1, 0.4, size=2)
        shape = p.createCollisionShape(p.GEOM_CYLINDER, radius=radius, height=height)
        return p.createMultiBody(0, shape, basePosition=[*self.rng.uniform(1, 6, size=2), 0.2])

    def reset(self):
        p.resetSimulation()
        self.build()
        self.obstacles = [self.add_pillar() for _ in range(OBSTACLES)]
        p.resetBasePositionAndOrientation(self.robot, [0, 0, 0.2], [0, 0, 0, 1])

    def rollout(self, velocity):
        for _ in range(HORIZON):
            p.resetBaseVelocity(self.robot, [*velocity, 0])
            p.stepSimulation()
        position, _ = p.getBasePositionAndOrientation(self.robot)
        return -np.hypot(position[0] - 2, position[1] - 2)


def main():
    arena = Arena()
    rng = np.random.default_rng(1)
    policy, best = np.zeros(2), -np.inf
    for _ in range(EPISODES):
        arena.reset()
        candidate = policy + rng.normal(size=2)
        reward = arena.rollout(candidate)
        if reward > best:
            policy, best = candidate, reward
    p.disconnect()
    print(f"best reward {best:.3f}")


if __name__ == "__main__":
    main()
