"""Where Chiplog differs from Kafka on purpose. docs/kafka.md gives each reason in these words."""

import re
from collections.abc import Container
from typing import NamedTuple

from differential.compare import Difference


class Rule(NamedTuple):
    """The strings are patterns. `chiplog` is for the value that Chiplog gives."""

    api: str
    case: str
    path: str
    chiplog: str
    versions: Container[int] = range(100)
    # If given, exactly how far Chiplog's number is below Kafka's.
    lower_by: int = 0

    def covers(self, version: int, found: Difference) -> bool:
        if self.lower_by and not (
            isinstance(found.kafka, int) and found.chiplog == found.kafka - self.lower_by
        ):
            return False
        patterns = (self.case, self.path, self.chiplog)
        texts = (found.case, found.path, str(found.chiplog))
        return version in self.versions and all(map(re.fullmatch, patterns, texts))


DESCRIBING = "CreateTopics|DescribeConfigs"
ABSENT = r"\(absent\)"
WITHOUT_EFFECT = (
    r"compression\.\w+\.level|\w+\.replication\.throttled\.replicas|(local|remote)\..*|preallocate"
    r"|file\.delete\.delay\.ms|flush\.ms|index\.interval\.bytes|max\.decompressed\.message\.bytes"
    r"|segment\.(index\.bytes|jitter\.ms)"
)
REFUSED_BATCHES = (
    "a (base|codec|control|count|wrong last|producer with|time far|claim|gap).*"
    "|an (unknown codec|old epoch)|a retry of (another length|the sixth last batch)"
    "|a new epoch in mid-sequence|.* on an empty log"
)

BY_REASON = {
    "Only the APIs and versions in the table above are listed, and one feature flag.": [
        Rule("ApiVersions", "a client", r"(api_keys|\w+_features)\[[^]]*\]", ABSENT),
        Rule("ApiVersions", "a client", r"api_keys\[\d+\]\.max_version", r"\d+"),
        Rule("ApiVersions", "a client", "finalized_features_epoch", "1"),
        # Version 3 cannot give Kafka's minimum of 0, so Kafka leaves the flag out.
        Rule(
            "ApiVersions",
            "a client",
            r"supported_features\[transaction.version\]",
            r"\{.*'min_version': 2, 'max_version': 2\}",
            (3,),
        ),
        Rule(
            "ApiVersions",
            "a client",
            r"supported_features\[transaction.version\]\.min_version",
            "2",
        ),
    ],
    "The name of a client's software is not checked.": [
        Rule("ApiVersions", "an illegal name", r"error_code|api_keys\[\d+\]", r"0|\{.*"),
        Rule("ApiVersions", "an illegal name", r"\w+_features(_epoch|\[[^]]*\])", r"1|\{.*"),
    ],
    (
        "The Metadata request that creates a topic describes it too, where Kafka has the client "
        "ask again."
    ): [
        Rule(
            "Metadata",
            "a topic to create",
            r"topics\[.*-new\]\.(error_code|topic_id|partitions\[0\])",
            ".*",
        ),
    ],
    "Metadata finds a topic by its id from version 10, not 12.": [
        Rule("Metadata", "an (unknown )?id", ".*", ".*", (10, 11)),
    ],
    "Topic names may differ only in `.` against `_`.": [
        Rule("CreateTopics", "a name that differs by an underscore", ".*", ".*"),
        Rule("CreateTopics", "what exists", ".*-a_b", "1"),
    ],
    "A reserved name is `INVALID_TOPIC_EXCEPTION`, like any other that cannot be used.": [
        Rule("CreateTopics", "the name '__cluster_metadata'", r".*\.error_code", "17"),
    ],
    "A topic that is only validated has no id.": [
        Rule("CreateTopics", "a rehearsal", r".*\.topic_id", "None"),
    ],
    (
        "An unknown magic number is `INVALID_RECORD`, an unknown codec "
        "`UNSUPPORTED_COMPRESSION_TYPE`, and data that does not decompress `CORRUPT_MESSAGE`."
    ): [
        Rule("Produce", "magic 3", r".*\.error_code", "87"),
        Rule("Produce", "an unknown codec", r".*\.error_code", "76"),
        Rule("Produce", "a codec that was not used", r".*\.error_code", "2"),
    ],
    "A batch that claims to carry the broker's time is refused.": [
        Rule("Produce", "a claim to the broker's time", r".*\.(error_code|base_offset)", "87|-1"),
    ],
    (
        "A producer's first batch in a partition that has never had a record must have sequence "
        "0, so that a later batch cannot overtake it."
    ): [
        Rule(
            "Produce",
            "an unknown producer in mid-sequence on an empty log",
            r".*\.(error_code|base_offset)",
            "45|-1",
        ),
    ],
    "A refused batch is told neither the log's start nor which record was at fault.": [
        Rule("Produce", REFUSED_BATCHES, r".*\.log_start_offset", "-1"),
        Rule("Produce", "a time far ahead", r".*\.record_errors\[\]", ABSENT),
    ],
    "A retried batch is not told its append time.": [
        Rule("Produce", "a retry.*", r".*\.log_append_time_ms", "-1"),
    ],
    "The list of aborted transactions is null where Kafka's may be empty.": [
        Rule("Fetch", ".*", r".*\.aborted_transactions", "None"),
    ],
    "A fetch that gives an unknown topic's name gets no session.": [
        Rule("Fetch", "a session opens on an unknown topic", "session_id", "0"),
    ],
    (
        "A fetch's last epoch is ignored. Only Kafka's followers send one, and consumers use "
        "OffsetForLeaderEpoch."
    ): [
        Rule("Fetch", "a last epoch that ended sooner", ".*", ".*"),
    ],
    "An unknown kind of election fails the whole request, not each partition.": [
        Rule(
            "ElectLeaders",
            "an unknown kind of election",
            "error_code|replica_election_results.*",
            ".*",
        ),
    ],
    "A setting that has no effect is described only where it is set.": [
        Rule(DESCRIBING, ".*", rf".*\[({WITHOUT_EFFECT})\]", ABSENT),
    ],
    ("`flush.messages` is 1 by default, and `replica.lag.time.max.ms` is a topic's setting too."): [
        Rule(DESCRIBING, ".*", r".*\[flush.messages\]\.value", "1"),
        Rule(DESCRIBING, ".*", r".*\[replica.lag.time.max.ms\]", r"\{.*"),
    ],
    "`unsafe.skip.damaged.records` is a topic's setting that Kafka lacks.": [
        Rule(DESCRIBING, ".*", r".*\[unsafe.skip.damaged.records\]", r"\{.*"),
    ],
    "A topic's setting that comes from the broker is described as a default.": [
        Rule(DESCRIBING, ".*", r".*\[(retention.ms|min.insync.replicas)\]\.config_source", "5"),
    ],
    (
        "A setting is described with no type or documentation, and with itself as its only synonym."
    ): [
        Rule("DescribeConfigs", ".*", r".*\.config_type", "0"),
        Rule("DescribeConfigs", "documentation", r".*\.documentation", "None"),
        Rule("DescribeConfigs", "synonyms", r".*\.synonyms\[log\..*", ABSENT),
    ],
    (
        "Fewer of a broker's settings can be changed at run time, and only the throttles for one "
        "broker alone. The cluster has no defaults until some are set."
    ): [
        Rule("DescribeConfigs", "a broker", r".*\.read_only", "True|False"),
        Rule("DescribeConfigs", "the cluster's defaults", r".*\[min.insync.replicas\]", ABSENT),
        Rule("(Incremental)?AlterConfigs", "a broker's setting", r".*\.error_code", "40"),
    ],
    (
        "An unknown operation on a setting is `INVALID_CONFIG`, and so is deleting a setting that"
        " does not exist."
    ): [
        Rule(
            "IncrementalAlterConfigs",
            "an unknown operation|a deletion of an unknown setting",
            r".*\.error_code",
            "40",
        ),
    ],
    "A group cannot mix the two protocols: a member of the other kind is refused.": [
        Rule("JoinGroup", "a consumer in an assigned group", "error_code", "23"),
        Rule(
            "JoinGroup",
            "a consumer in an assigned group",
            "generation_id|protocol_(name|type)",
            "-1|None|",
        ),
    ],
    "A group that one request names twice is described once, and its offsets are fetched once.": [
        Rule(
            "OffsetFetch|DescribeGroups|ConsumerGroupDescribe",
            "a group twice",
            r"groups\[.*\]\+",
            ABSENT,
        ),
    ],
    "A heartbeat in a group that does not exist is `UNKNOWN_MEMBER_ID`, so its member rejoins.": [
        Rule("ConsumerGroupHeartbeat", ".* an unknown group", "error_code", "25"),
    ],
    "A member of a `consumer` group may commit with any version of OffsetCommit.": [
        Rule(
            "OffsetCommit", "an assigned member|an old epoch|a future epoch", ".*", ".*", range(9)
        ),
        Rule("OffsetCommit", "the offsets after .* assigned group .*", "topics.*", ".*", range(9)),
    ],
    "The epochs of a `consumer` group start at 1, not 2.": [
        Rule("ConsumerGroup(Heartbeat|Describe)", ".*", r".*_epoch", r"[1-9]", lower_by=1),
    ],
    "A member that waits for a partition is told to send its next heartbeat in 250 ms.": [
        Rule(
            "ConsumerGroupHeartbeat",
            "the second member|it has not gone yet",
            "heartbeat_interval_ms",
            "250",
        ),
    ],
    "A heartbeat's reply repeats the assignment whenever it gives the member another epoch.": [
        Rule(
            "ConsumerGroupHeartbeat",
            "it is given up|a retry in the last epoch",
            "assignment",
            r"\{.*: \[0\]\}+",
        ),
    ],
    "The operations that are allowed on a forbidden topic are given as none, not as unknown.": [
        Rule("DescribeTopicPartitions", "no permission", r".*_authorized_operations", "0"),
    ],
    "A forbidden request about moves or users has its error once, and lists none of its parts.": [
        Rule(
            "(Alter|List)PartitionReassignments|DescribeUserScramCredentials",
            "no permission",
            r"(responses|topics|results)\[[^]]*\]",
            ABSENT,
        ),
    ],
    "A request makes all of its ACLs or none.": [
        Rule("CreateAcls", "(after )?a good rule and an empty name", ".*", rf"42|{ABSENT}"),
    ],
    (
        "An ACL that could never match is `INVALID_REQUEST`: one for a host's name, a principal "
        "that is no `User`, or a delegation token."
    ): [
        Rule(
            "CreateAcls",
            "(after )?a (group of users|host's name|delegation token|filter's .*)",
            ".*",
            rf"42|{ABSENT}",
        ),
    ],
    "An ACL that two filters of one deletion match is listed under the first.": [
        Rule(
            "DeleteAcls", "filters that overlap", r"filter_results\[\]\+\.matching_acls.*", ABSENT
        ),
    ],
    (
        "A user whom one request names twice is described twice, and may get both mechanisms at "
        "once."
    ): [
        Rule("DescribeUserScramCredentials", "a user twice", "results.*", ".*"),
        Rule(
            "AlterUserScramCredentials", "(after )?both mechanisms at once", "results.*", r"0|\{.*"
        ),
    ],
    "A mechanism's name may be in lower case, and PLAIN serves the cluster's users too.": [
        Rule("SaslHandshake", "the mechanism 'plain'", "error_code", "0"),
        Rule("SaslAuthenticate", "(after )?a user of the cluster in plain", ".*", "0|True"),
    ],
    "Quotas are byte rates of users and clients. Any other kind is `INVALID_REQUEST`.": [
        Rule("DescribeClientQuotas", "an unknown kind of entity", "error_code", "42"),
        Rule("AlterClientQuotas", "a share of time|a rate of connections", r".*\.error_code", "42"),
    ],
    "A quota may be for the empty client id, which is that of clients that give none.": [
        Rule("AlterClientQuotas", "an empty client id", r".*\.error_code", "0"),
    ],
}
