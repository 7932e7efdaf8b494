"""The long-running sensor: packets in as they are captured, and events out.

```
folder.py -> extract/pacing.py -> extract/live.py -> activities.py, inventory.py -> events.py
 frames       packets, ticks       flows as they     activities and hosts          ECS
                                   stand
```
"""
