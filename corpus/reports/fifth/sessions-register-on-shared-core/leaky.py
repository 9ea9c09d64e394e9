import os

import boto3
import botocore.session

JOBS, SHARDS = 300, 16


class ShardLocator:
    def __init__(self, core):
        self.core = core

    def location(self, job, shard):
        session = boto3.Session(botocore_session=self.core)
        return f"s3://training-{session.region_name}/jobs/{job}/shard-{shard:03}.tar"


def main():
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CSM_ENABLED="false")
    os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    core = botocore.session.Session()
    core.set_credentials("example", "example")
    core.set_config_variable("region", "eu-west-1")
    locator = ShardLocator(core)
    written = 0
    for job in range(JOBS):
        manifest = [locator.location(job, shard) for shard in range(SHARDS)]
        written += len("\n".join(manifest))
    print(f"{written} bytes of manifests")


if __name__ == "__main__":
    main()
