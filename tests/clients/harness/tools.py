"""Kafka's shell tools, all run in one JVM."""

from harness.process import JsonProcess, java

# By the name of the script, kafka-NAME.sh, which is one line around its class.
MAIN_CLASSES = {
    "acls": "org.apache.kafka.tools.AclCommand",
    "broker-api-versions": "org.apache.kafka.tools.BrokerApiVersionsCommand",
    "cluster": "org.apache.kafka.tools.ClusterTool",
    "configs": "kafka.admin.ConfigCommand",
    "console-consumer": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "consumer-groups": "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand",
    "consumer-perf-test": "org.apache.kafka.tools.ConsumerPerformance",
    "delete-records": "org.apache.kafka.tools.DeleteRecordsCommand",
    "dump-log": "org.apache.kafka.tools.DumpLogSegments",
    "get-offsets": "org.apache.kafka.tools.GetOffsetShell",
    "leader-election": "org.apache.kafka.tools.LeaderElectionCommand",
    "log-dirs": "org.apache.kafka.tools.LogDirsCommand",
    "producer-perf-test": "org.apache.kafka.tools.ProducerPerformance",
    "reassign-partitions": "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
    "topics": "org.apache.kafka.tools.TopicCommand",
    "transactions": "org.apache.kafka.tools.TransactionsCommand",
}


class Tools(JsonProcess):
    def __init__(self) -> None:
        super().__init__(java("Tools"))

    def run(self, command: str, status: int = 0) -> str:
        """Takes a tool's name and its arguments, and returns all that it prints."""
        tool, *arguments = command.split()
        answered = len(self.lines)
        self.send([[MAIN_CLASSES[tool], *arguments]])
        self.wait_for_lines(answered + 1)
        output: str = self.lines[-1]["output"]
        assert self.lines[-1]["status"] == status, f"{command}:\n{output}"
        return output
