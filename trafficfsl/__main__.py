from trafficfsl.cli import main

main()
