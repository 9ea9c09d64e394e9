"""Stream each utterance to a recogniser, which ends the call once it has heard enough."""

import queue
import random
from concurrent.futures import ThreadPoolExecutor

import grpc

UTTERANCES, FRAMES, FRAME_BYTES = 500, 4, 32_000


def recognise(frames, context):
    for count, frame in enumerate(frames, 1):
        yield f"word{frame[0]}".encode()
        if count == FRAMES:
            return


def start_recogniser():
    server = grpc.server(ThreadPoolExecutor(2))
    methods = {"Recognise": grpc.stream_stream_rpc_method_handler(recognise)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Speech", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    return server, port


def transcribe(call, frames):
    outbox = queue.SimpleQueue()
    replies = call(iter(outbox.get, None))
    for frame in frames:
        outbox.put(frame)
    words = [reply.decode() for reply in replies]
    outbox.put(None)
    return " ".join(words)


def main():
    rng = random.Random(0)
    server, port = start_recogniser()
    letters = 0
    with grpc.insecure_channel(f"127.0.0.1:{port}", options=[("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.stream_stream("/Speech/Recognise")
        for _ in range(UTTERANCES):
            frames = [rng.randbytes(FRAME_BYTES) for _ in range(FRAMES)]
            letters += len(transcribe(call, frames))
    server.stop(0).wait()
    print(f"{letters} letters transcribed")


if __name__ == "__main__":
    main()
