/* Texts written for this purpose, over many subjects, forms and lengths, and a few languages. Their people, firms and
 * figures are made up. Neighbours, from an even index on, are on related subjects, to be a reranker's near misses. */
#include "policy/samples/parts.h"

const hg_stock_text hg_stock_texts[HG_STOCK_TEXTS] = {
    {"Why does bread rise?",
     "Yeast feeds on sugars in the dough and gives off carbon dioxide, which the stretchy gluten traps in thousands of "
     "small bubbles. In the oven they swell once more before the crumb sets."},
    {"how long to boil an egg",
     "Lower the eggs into simmering water. Six minutes leaves the yolk runny, eight makes it jammy, and after eleven "
     "it is firm enough to slice. Cool them at once under the tap."},
    {"What causes the tides?", "The Moon pulls harder on the near side of the Earth than on the far side, which "
                               "stretches the oceans into two bulges. Most coasts pass through both each day."},
    {"Why is there no eclipse every month?", "The Moon's orbit is tilted by about five degrees against the Earth's, so "
                                             "at most new moons its shadow passes above or below us."},
    {"Write a Python function that counts the words in a file.",
     "def count_words(path):\n    with open(path, encoding=\"utf-8\") as file:\n        return sum(len(line.split()) "
     "for line in file)\n\n\ndef longest_line(path):"},
    {"sql total sales per customer last month",
     "SELECT customer_id, SUM(amount) AS total\nFROM orders\nWHERE placed_at >= DATE '2021-03-01' AND placed_at < DATE "
     "'2021-04-01'\nGROUP BY customer_id\nORDER BY total DESC;"},
    {"My parcel still hasn't arrived. Where is it?",
     "We're sorry for the wait. Order #48213 left our Leeds depot on Tuesday and was held up by flooding. The courier "
     "now expects to deliver it before 6 pm on Friday."},
    {"Can I return shoes that I've worn once?",
     "Items may be returned within 30 days of delivery if they are unworn and in their original box. Refunds go back "
     "to the card used for payment and take 5-7 working days."},
    {"Who won the match on Saturday?",
     "Harwick Town came from two goals down to beat Eastmoor 3-2 on Saturday, substitute Daniel Okoro heading the "
     "winner in the 89th minute before a crowd of 7,412."},
    {"training plan for a first marathon",
     "Build your weekly distance by no more than a tenth at a time. One long, slow run each weekend matters most, and "
     "the last three weeks should be easier, not harder."},
    {"What are the side effects of ibuprofen?",
     "Non-steroidal anti-inflammatory drugs can irritate the stomach lining, causing heartburn, nausea and, rarely, "
     "bleeding. Patients with kidney disease or asthma should ask a pharmacist first."},
    {"How do vaccines work?",
     "A vaccine shows the immune system a harmless piece of a germ. Some of the white cells that learn to recognise it "
     "live on for years, so that a real infection is met in hours rather than weeks."},
    {"Tell me a story about a lighthouse.",
     "The keeper had not spoken to anyone since October. When the knock came, a little after three, he finished "
     "trimming the wick before he allowed himself to wonder who could have crossed that water."},
    {"a poem about late autumn", "The orchard ladders lean on air,\nthe last wasp stumbles, drunk on pear,\nand all "
                                 "the light the year has kept\nlies in the yard, unraked, unswept."},
    {"How did the company do last quarter?",
     "Norvane Holdings reported third-quarter revenue of $412.6 million, up 8.3% from a year earlier, but its shares "
     "fell after it cut its full-year margin forecast, citing freight costs."},
    {"Why do bond prices fall when interest rates go up?",
     "A bond's coupon is fixed. When new issues pay more, nobody will buy the old one at face value, so its price "
     "drops until its yield matches theirs."},
    {"¿Cuál es la mejor época para visitar Sevilla?",
     "En primavera los naranjos están en flor y todavía se puede pasear al mediodía. En julio y agosto el termómetro "
     "supera a menudo los cuarenta grados."},
    {"train from the airport to the city centre",
     "Trains leave from beneath Terminal 2 every 12 minutes between 05:10 and 23:45, and reach Central Station in "
     "under half an hour. Buy a ticket before boarding: there are no machines on the platform."},
    {"When was the castle built?",
     "Aldercombe Castle was begun in 1183 by Roger de Vaux on the site of an earlier timber fort. Besieged twice "
     "during the barons' wars, it passed to the Crown in 1322 and was a ruin by the reign of Elizabeth I."},
    {"What did the printing press change?",
     "Before movable type, copying a book took months and each copy added its own mistakes. Printing let scholars in "
     "distant cities argue over the same page, and let pamphlets outrun the censor."},
    {"Solve 3x + 7 = 25 and explain each step.", "Subtract 7 from both sides to get 3x = 18. Dividing by 3 gives x = "
                                                 "6. To check, substitute it back: 3 * 6 + 7 = 25."},
    {"proof that there are infinitely many primes",
     "Suppose that p_1, ..., p_n were all the primes, and let N be their product plus one. No p_i divides N, yet N has "
     "some prime factor, which is a contradiction."},
    {"Is this phone's battery any good?", "Honestly disappointed. The screen is gorgeous but I'm down to 20% by lunch, "
                                          "and it gets HOT on video calls. Two stars, would not buy again."},
    {"wifi keeps dropping on laptop", "had the same thing lol, turned out to be power saving. device manager > network "
                                      "adapters > untick the box that lets windows turn it off. been fine ever since"},
    {"Can my landlord keep the deposit?",
     "14.2 The Landlord may deduct from the Deposit any unpaid Rent and the reasonable cost of making good damage, "
     "fair wear and tear excepted, and shall repay the balance within fourteen (14) days of the end of the Term."},
    {"What did the court decide?", "The appeal was dismissed. Writing for the majority, Judge Marlow held that the "
                                   "notice, though late, had caused the defendant no prejudice; two judges dissented."},
    {"How often should I water tomatoes?", "Soak them deeply two or three times a week rather than sprinkling daily. "
                                           "Uneven watering splits the fruit, and wet leaves invite blight."},
    {"What do hedgehogs eat?",
     "The European hedgehog (Erinaceus europaeus) forages at night for beetles, caterpillars and earthworms, and may "
     "travel 2 km (1.2 mi) before dawn. It hibernates from about November to March."},
    {"Draft an email to move tomorrow's meeting.",
     "Hi Priya,\n\nSomething has come up tomorrow morning. Could we move our review to Thursday at 2? I've attached "
     "the revised figures so that you have them in the meantime.\n\nThanks,\nTom"},
    {"senior accountant vacancy requirements",
     "You will own the month-end close for three entities and mentor two juniors. We ask for a recognised "
     "qualification, five years in practice or industry, and confidence with spreadsheets. Hybrid, two days on site."},
    {"Wie wird das Wetter am Wochenende?", "Am Samstag bleibt es im Norden meist trocken, während im Süden kräftige "
                                           "Schauer niedergehen. Die Höchstwerte liegen zwischen 14 und 19 Grad."},
    {"Is the storm going to hit the coast?",
     "Forecasters expect the storm to make landfall late on Wednesday with gusts of up to 95 mph. Officials ordered "
     "some 40,000 residents of low-lying districts to leave, and schools will stay shut until Monday."},
    {"What is overfitting?",
     "A model overfits when it learns the accidents of its training data instead of the pattern behind them. Its "
     "training loss keeps falling while its error on new examples starts to climb."},
    {"difference between a process and a thread",
     "Each process has an address space of its own, whereas the threads of one process share theirs. That makes "
     "threads cheap to start and quick to communicate, and lets one bad pointer bring them all down."},
    {"Who played on the band's second album?",
     "Salt and Static is the second studio album by the Canadian band Low Meridian, released on 9 May 1997. Recorded "
     "in Halifax with drummer Anne Thibault, it peaked at number 23 and received mixed reviews."},
    {"Is the film worth seeing?",
     "For an hour it is the best thing its director has made: tense, funny and beautifully lit. Then the twist "
     "arrives, and the whole cast seems to be waiting for permission to go home."},
    {"I can't sleep and I keep worrying about work.",
     "That sounds exhausting. Some people find that it helps to write tomorrow's worries down an hour before bed, and "
     "to get up and read if sleep has not come in twenty minutes."},
    {"When do babies start to walk?", "Most take their first steps between 10 and 18 months, after weeks of shuffling "
                                      "along the furniture. Bare feet are best indoors."},
    {"Comment faire une vinaigrette ?", "Mélangez une cuillère de moutarde, une de vinaigre et une pincée de sel, puis "
                                        "versez trois cuillères d'huile en fouettant sans arrêt."},
    {"ingredients for lentil soup", "- 250 g red lentils, rinsed\n- 1 onion and 2 carrots, diced\n- 2 tsp ground "
                                    "cumin\n- 1.2 litres vegetable stock\n- juice of half a lemon"},
    {"Give me a user record as JSON.", "{\"id\": 7731, \"name\": \"Mei Tanaka\", \"active\": true, \"roles\": "
                                       "[\"editor\", \"billing\"], \"last_login\": \"2020-11-04T08:15:30Z\"}"},
    {"why did the service crash overnight",
     "02:14:07 WARN pool: 64/64 connections in use\n02:14:37 ERROR request 9f3a timed out after 30000 ms\n02:15:02 "
     "FATAL out of memory; exiting with status 137"},
    {"What did the council vote on?",
     "Councillors voted 19 to 14 on Monday night to close the high street to cars for a year. \"People said the same "
     "about the market square, and look at it now,\" said the mayor, Helen Abara."},
    {"arguments against a four-day week",
     "The trials that its supporters cite were run by firms that volunteered, mostly in offices. A hospital ward "
     "cannot be made a fifth more productive by holding fewer meetings."},
    {"How do I fix a dripping tap?", "1. Turn off the water and put the plug in.\n2. Prise off the cap and undo the "
                                     "screw beneath it.\n3. Unscrew the valve with a spanner.\n4. Replace the washer."},
    {"car makes a grinding noise when braking",
     "Grinding usually means that the pads have worn down to their metal backing and are scoring the discs. Have it "
     "looked at this week, since discs cost far more than pads."},
    {"What did the study find?",
     "In a randomised trial of 1,284 adults (mean age 61.3 years), systolic pressure fell by 4.7 mmHg more in the "
     "intervention group than in controls (95% CI 3.1 to 6.3; p < 0.001)."},
    {"Why does iron rust?", "In damp air, iron gives up electrons to oxygen and forms hydrated Fe2O3. Unlike the oxide "
                            "on aluminium, rust flakes away and bares fresh metal."},
    {"图书馆几点开门？", "图书馆周一到周五早上八点开门，晚上九点关门。周末只开放一楼的阅览室，借书请带好学生证。"},
    {"Как записаться к врачу?", "Записаться на приём можно по телефону или в регистратуре. Возьмите с собой паспорт и "
                                "результаты прошлых анализов."},
    {"Do we have free will?",
     "One camp holds that a choice is free so long as it flows from the chooser's own reasons, whatever caused those. "
     "The other replies that this merely renames the problem."},
    {"How do languages borrow words?",
     "Words travel with the things they name, and are worn down to fit the borrower's sounds. Grammar moves far more "
     "slowly, and only where many people speak both tongues."},
    {"Where does the river start?",
     "The Tessel rises at 1,140 m on the northern slope of Mount Orun and flows 212 km south-west, through the towns "
     "of Karsk and Belmira, to the Gulf of Adra. Its basin covers 5,830 square kilometres."},
    {"How are volcanoes formed?",
     "Where one plate sinks beneath another, water driven from it lowers the melting point of the rock above. The "
     "magma rises, collects in chambers, and breaks out in a chain parallel to the trench."},
    {"What is the man doing?", "A man in a red jacket is carrying a ladder across the street."},
    {"dogs playing outside", "Two dogs chase a ball through the snow."},
    {"What did she say when he came home?",
     "\"You're late,\" she said, without looking up.\n\"The bridge was closed.\"\n\"It's been closed for a month, "
     "Arthur.\" He hung up his coat and said nothing."},
    {"what was said on the call", "so yeah um I think where we landed was, we ship the smaller version in June and "
                                  "then, you know, see what people actually use before we build the rest of it"},
    {"Who was Ingrid Halvorsen?",
     "Ingrid Marie Halvorsen (3 February 1871 – 18 August 1944) was a Norwegian botanist and teacher. The daughter of "
     "a harbour pilot, she made eleven journeys to the far north and described 27 species of moss."},
    {"What happened to the ship in the war?",
     "Commissioned in March 1916, the cruiser served with the 4th Squadron, escorting convoys between Gibraltar and "
     "Alexandria. She struck a mine off Malta the next winter, was repaired, and was sold for scrap in 1923."},
    {"How do I beat the final boss?",
     "Stay close during the first phase and roll to the left when it raises its shield. Save your fire arrows for the "
     "second, where they deal double damage. Good luck!!"},
    {"best opening for a chess beginner",
     "After 1. e4 e5 2. Nf3 Nc6 3. Bc4, White has a pawn in the centre, two pieces out and is ready to castle, which "
     "is all that an opening needs to do."},
    {"How much power do solar panels make in winter?",
     "A 4 kW array that yields 18 kWh on a June day may give only 3 in December. Cold itself helps the cells; it is "
     "the short days and low sun that hurt."},
    {"thanks, that's all for today :)",
     "You're welcome! Have a lovely weekend, and just shout if anything else comes up."},
};
