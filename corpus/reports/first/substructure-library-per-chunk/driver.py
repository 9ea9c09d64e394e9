import random

from rdkit import Chem
from rdkit.Chem import rdSubstructLibrary

LINKERS = ["C", "CC", "N", "O", "C(=O)N", "c1ccc(cc1)", "C1CCN(CC1)", "S(=O)(=O)", "C(F)(F)"]
CAPS = ["C", "O", "Cl", "C#N", "[N+](=O)[O-]", "C(=O)O", "C=O"]
ALERTS = {"nitro": "[N+](=O)[O-]", "aldehyde": "[CX3H1]=O", "peroxide": "OO"}
CHUNK, CHUNKS = 60, 200


def generate(rng):
    return ["C" + "".join(rng.choices(LINKERS, k=rng.randint(3, 6))) + rng.choice(CAPS) for _ in range(CHUNK)]


def index_chunk(candidates):
    molecules = rdSubstructLibrary.MolHolder()
    for smiles in candidates:
        molecules.AddMol(Chem.MolFromSmiles(smiles))
    return rdSubstructLibrary.SubstructLibrary(molecules)


def main():
    rng = random.Random(0)
    patterns = {name: Chem.MolFromSmarts(smarts) for name, smarts in ALERTS.items()}
    flagged = dict.fromkeys(patterns, 0)
    for _ in range(CHUNKS):
        library = index_chunk(generate(rng))
        for name, pattern in patterns.items():
            flagged[name] += library.CountMatches(pattern, numThreads=1)
    print(flagged)


if __name__ == "__main__":
    main()
