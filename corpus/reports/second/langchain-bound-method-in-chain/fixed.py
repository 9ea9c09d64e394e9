"""Answer a question about each uploaded document, recording the steps that produced the answer."""

import os
import zlib

import numpy as np
from langchain_core.language_models import FakeListLLM
from langchain_core.prompts import PromptTemplate

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"

UPLOADS, CHUNKS, WIDTH = 120, 200, 384
PROMPT = PromptTemplate.from_template("Context:\n{context}\n\nQuestion: {question}")
LLM = FakeListLLM(responses=["Thirty days.", "The contract does not say."])


def embed(text):
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(WIDTH, dtype=np.float32)


class DocumentIndex:
    def __init__(self, chunks):
        self.chunks = chunks
        self.vectors = np.stack([embed(chunk) for chunk in chunks])

    def retrieve(self, question):
        best = (self.vectors @ embed(question)).argsort()[-3:]
        return {"context": "\n".join(self.chunks[row] for row in best), "question": question}


def answer(chunks, question):
    index = DocumentIndex(chunks)
    chain = PROMPT | LLM
    steps = [node.name for node in chain.get_graph().nodes.values()]
    return {"text": chain.invoke(index.retrieve(question)), "steps": steps}


def main():
    unanswered = 0
    for upload in range(UPLOADS):
        chunks = [f"Clause {clause} of contract {upload}." for clause in range(CHUNKS)]
        unanswered += "not say" in answer(chunks, "What is the notice period?")["text"]
    print(f"{unanswered} of {UPLOADS} unanswered")


if __name__ == "__main__":
    main()
