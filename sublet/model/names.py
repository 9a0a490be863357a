"""Where Sublet is installed, and the names that its parts must agree on."""

NAMESPACE = "sublet-system"
SERVICE = "sublet"
SERVICE_USER = f"system:serviceaccount:{NAMESPACE}:{SERVICE}"
API_GROUP = "sublet.dev"
SCHEDULER = "sublet-scheduler"
DEFAULT_SCHEDULER = "default-scheduler"
# The second scheduler also answers to the names that existing profiles and manifests carry.
SCHEDULER_NAMES = (SCHEDULER, "koord-scheduler", "yunikorn")

# Admission never sees these, so that neither the cluster nor Sublet needs Sublet to start.
EXEMPT_NAMESPACES = ("kube-system", NAMESPACE)

ADMISSION_ANNOTATION = f"{API_GROUP}/admission"
