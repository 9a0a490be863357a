"""Why a node or a pod is as it is. `reading` reads the cluster; the other modules word what was read."""
