"""Where Sublet is installed, and the names that its parts must agree on."""

NAMESPACE = "sublet-system"
SERVICE = "sublet"
SERVICE_USER = f"system:serviceaccount:{NAMESPACE}:{SERVICE}"
API_GROUP = "sublet.dev"
API_VERSION = f"{API_GROUP}/v1alpha1"  # of our custom resources
SCHEDULER = "sublet-scheduler"
DEFAULT_SCHEDULER = "default-scheduler"
# The second scheduler also answers to the names that existing profiles and manifests carry.
SCHEDULER_NAMES = (SCHEDULER, "koord-scheduler", "yunikorn")

# Admission never sees these, so that neither the cluster nor Sublet needs Sublet to start.
EXEMPT_NAMESPACES = ("kube-system", NAMESPACE)

ADMISSION_ANNOTATION = f"{API_GROUP}/admission"
# On a Node, "true" leaves it out: its agent undoes its cgroup values, and nothing is offered there.
EXCLUDE_LABEL = f"{API_GROUP}/exclude"
# On a Node whose figures are ours: should its report vanish, they are closed and not left to stand.
PUBLISHED_ANNOTATION = f"{API_GROUP}/publishes-offers"
# On the policy ConfigMap, any value asks every agent to undo its cgroup values and reach `Phase.RESTORED`.
RESTORE_ANNOTATION = f"{API_GROUP}/restore"
