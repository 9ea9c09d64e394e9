import optuna
import torch

optuna.logging.set_verbosity(optuna.logging.ERROR)


def objective(trial):
    w = trial.suggest_int("w", 500, 2000)
    model = torch.nn.Sequential(torch.nn.Linear(784, w), torch.nn.Linear(w, 10))
    opt = torch.optim.SGD(model.parameters(), lr=0.01)
    trial.set_user_attr("model", model)
    for _ in range(20):
        opt.zero_grad()
        loss = model(torch.randn(16, 784)).pow(2).mean()
        loss.backward()
        opt.step()
    return loss.item()


optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).optimize(objective, n_trials=20)
