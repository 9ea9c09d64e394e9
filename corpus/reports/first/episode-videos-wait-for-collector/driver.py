import tempfile

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import RecordVideo, TimeLimit

SIZE, CELL, EPISODES = 8, 32, 40
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


class Patrol(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = gym.spaces.Discrete(SIZE * SIZE)
    action_space = gym.spaces.Discrete(len(MOVES))
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.zeros(2, dtype=int)
        return self.observe(), {}

    def observe(self):
        return int(self.position[0] * SIZE + self.position[1])

    def step(self, action):
        self.position = np.clip(self.position + MOVES[action], 0, SIZE - 1)
        return self.observe(), -float(np.abs(self.position - SIZE // 2).sum()), False, False, {}

    def render(self):
        frame = np.full((SIZE * CELL, SIZE * CELL, 3), 235, dtype=np.uint8)
        top, left = self.position * CELL
        frame[top : top + CELL, left : left + CELL] = (200, 40, 40)
        return frame


def run_episode(env, values, rng):
    state, _ = env.reset()
    total, done = 0.0, False
    while not done:
        action = rng.integers(len(MOVES)) if rng.random() < 0.1 else values[state].argmax()
        following, reward, terminated, truncated, _ = env.step(action)
        values[state, action] += 0.5 * (reward + 0.9 * values[following].max() - values[state, action])
        state, total, done = following, total + reward, terminated or truncated
    return total


def main():
    rng = np.random.default_rng(0)
    values = np.zeros((SIZE * SIZE, len(MOVES)))
    with tempfile.TemporaryDirectory() as folder:
        env = RecordVideo(TimeLimit(Patrol(), 30), f"{folder}/videos", episode_trigger=lambda episode: True)
        for _ in range(EPISODES):
            total = run_episode(env, values, rng)
        env.close()
    print(f"last return {total:.0f}")


if __name__ == "__main__":
    main()
